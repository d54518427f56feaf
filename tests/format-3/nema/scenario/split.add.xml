<additional>
  <tlLogic id="c" type="NEMA" programID="split" offset="0">
    <param key="ring1" value="1,2,3,4"/>
    <param key="ring2" value="5,6,3,4"/>
    <param key="barrierPhases" value="4,4"/>
    <param key="barrier2Phases" value="2,6"/>
    <param key="minRecall" value="2,6"/>
    <phase name="1" state="rrrrrrrG" duration="99" minDur="5" maxDur="12" vehext="2" yellow="3" red="1"/>
    <phase name="2" state="rrGgrrrr" duration="99" minDur="12" maxDur="40" vehext="2" yellow="4" red="2"/>
    <phase name="3" state="rrrrGGrr" duration="99" minDur="6" maxDur="20" vehext="2" yellow="3" red="2"/>
    <phase name="4" state="GGrrrrrr" duration="99" minDur="6" maxDur="20" vehext="2" yellow="3" red="2"/>
    <phase name="5" state="rrrGrrrr" duration="99" minDur="5" maxDur="12" vehext="2" yellow="3" red="1"/>
    <phase name="6" state="rrrrrrGg" duration="99" minDur="12" maxDur="40" vehext="2" yellow="4" red="2"/>
  </tlLogic>
</additional>
